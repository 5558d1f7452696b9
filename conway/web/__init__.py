"""The dashboard, and the webhook on the public port."""
