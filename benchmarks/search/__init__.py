"""What a gain costs with Upslope, its peers and two baselines. README.md has the method."""
