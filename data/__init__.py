"""From users' files to padded batches: sources, decoding, the stream, batching and text."""
