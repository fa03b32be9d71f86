"""What the two runtimes for .tflite models share."""
