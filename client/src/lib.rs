//! One request to an LLM endpoint: its body, its connection and its reply.
