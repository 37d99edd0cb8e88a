site_name: Steadfit
site_description: Fit a model to a table. The fit is right, or it says what is wrong.
theme: readthedocs
use_directory_urls: false  # so that the site can be read from a folder
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_", "!^(fitted|novelty_detector|by_response|used_columns|select_inputs|future|forecast_table|take_rows|default_level|archive_.*|(to|from)_state)$"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
