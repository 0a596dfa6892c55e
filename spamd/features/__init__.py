"""From a document to hashed features: normalization, zones and hashing."""
