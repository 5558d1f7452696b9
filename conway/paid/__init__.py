"""Selling answers: `POST /api/ask`, paid over x402 or L402."""
