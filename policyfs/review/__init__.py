"""`policyfs review`: a local page that shows runs, and undoes them."""
