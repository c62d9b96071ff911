"""The paper's identities and its 5-D model."""
