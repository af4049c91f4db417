"""The kernels of convolutions and linear layers."""
