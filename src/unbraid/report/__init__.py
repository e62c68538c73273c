"""What a person sees of a model: pictures, the report and the files of a fit."""
