"""From a conversation to its documents: each a text that the chat template printed, and the spans that are targets."""
