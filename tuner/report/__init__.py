"""Summaries and reports, made from the stored trials.

what is worked out   metrics, parameter_analysis, overview_data, comparison
as words             summary (shared with the terminal), conclusions; built_ins finds the operations' own wording
as tables            rows, frames
as figures           figures, overview_figures; canvas has what they share, and figure_cache their files
put together         page (the HTML, from templates/), notebook (`tuner.Report`)
"""
