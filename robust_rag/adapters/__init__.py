"""The Grft and LoReFT edits, weights on disk, and the bridge to pyreft."""
