"""What a task adds to a network: episodes, preprocessing, loss and prediction."""
