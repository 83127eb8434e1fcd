"""The AppContainer backend. It is unverified: it has run only under Wine."""
