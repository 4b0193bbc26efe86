"""How often diagnosis is right, beside pooled PCA."""
