"""Embeddings and reranking on MLX. mlx-lm has no encoders, so the model is our own."""
