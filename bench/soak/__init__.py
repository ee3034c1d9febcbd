"""Mixed traffic for a long time, with every reply checked. docs/robustness.md describes it."""
