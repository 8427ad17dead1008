apiVersion: v2
name: tokenstorm
description: A distributed load tester for LLM endpoints
version: 0.1.0
appVersion: 0.1.0
# For the Job's pod failure policy.
kubeVersion: ">=1.26.0-0"
