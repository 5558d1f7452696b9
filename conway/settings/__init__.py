"""The home directory, `conway.toml`, `.env`, and the secrets in them."""
