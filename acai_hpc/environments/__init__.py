"""What a job runs on: an Apptainer image, or the host's own Python."""
