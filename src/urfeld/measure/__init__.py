"""Catalogues and what is measured from them."""
