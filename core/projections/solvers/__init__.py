"""Numerical building blocks of the projection methods: distance tables, gradients and optimizers."""
