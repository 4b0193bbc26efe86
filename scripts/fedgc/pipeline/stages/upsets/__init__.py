"""The stages that check later rows against the normal ones."""
