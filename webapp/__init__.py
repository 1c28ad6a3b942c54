"""The dashboard: a Dash app, its HTTP API and its store of uploaded runs."""
