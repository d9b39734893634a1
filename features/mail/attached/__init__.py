"""Content extraction from attached HTML pages, calendar invitations, PDFs and images."""
