"""`policyfs bench`: measures policyfs beside its peers, on trees that it generates."""
