"""A model behind a server: its routes, and the requests that are sent to them."""
