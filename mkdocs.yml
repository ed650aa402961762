site_name: implicitmotion
site_dir: build/site
strict: true
# The built manual then opens from its folder, though only `mkdocs serve` can search it.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  __pycache__/
validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: readthedocs
  highlightjs: false # it would need a network; Pygments colours the code instead
extra_css: [style.css]

markdown_extensions:
  - toc:
      permalink: true
      # Anchors as GitHub makes them, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_style: google
            extensions: [docs/docstrings.py]
            filters: public
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
