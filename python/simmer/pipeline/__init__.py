"""The order of the training stages for every task, and the plan that sizes them."""
