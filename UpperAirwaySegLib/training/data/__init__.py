"""From labelled cases on disk to the batches of a training run."""
