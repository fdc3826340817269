"""The secure sum's keys, terms and protocol, with no store. See docs/secure.md."""
