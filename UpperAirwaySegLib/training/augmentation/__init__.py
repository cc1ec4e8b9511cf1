"""Random transforms of training patches.

A patch is a tensor indexed (S, A, R), of bias-field corrected intensities that are about 1 in
tissue. The order of the draws from ``rng`` determines the weights that a seed gives.
"""
