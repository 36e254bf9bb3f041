"""The default correction, which learns from replicates."""
