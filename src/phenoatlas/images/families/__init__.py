"""The feature families that cp_measure spends longest on. They give its numbers, and share work across channels."""
