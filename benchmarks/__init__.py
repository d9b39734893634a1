"""Speed, memory and quality, measured beside other ways of doing the job."""
