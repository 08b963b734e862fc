"""Summaries and reports, made from the stored trials.

what is worked out   metrics, workloads, search_state, parameter_analysis, overview_data, comparison, range_comparison
what to do next      gains (the ranking), commands
as words             summary (shared with the terminal), conclusions, bounds, range_findings, built_ins
as tables            rows, frames
as figures           figures, range_figures, overview_figures; canvas has what they share, figure_cache their files
put together         page (the HTML; rendering fills in templates/), notebook (`tuner.Report`)
kept between runs    problem_parts (all that needs a problem's trials), in text_cache's files
"""
