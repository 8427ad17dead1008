//! What is sent and when: schedules, traces, datasets, prompts and tokenizers.
