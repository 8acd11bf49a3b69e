"""What every pass stands on: editing helpers, attributes, the pass manager and analyses."""
