"""The comparison methods of Xie et al. and Bommineni et al. No weights are shipped for them."""
