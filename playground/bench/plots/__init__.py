"""The lab's figures. They are made without pyplot, so they leave no global state."""
