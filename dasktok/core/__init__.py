"""Small values that every layer shares: the ledger, arrays of texts and tokens, hashes, units and quoting."""
