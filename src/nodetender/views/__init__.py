"""What people are shown, as frozen values. The command line and the dashboard only lay them out.

Their text is not yet safe to print: whoever renders it passes it through `redaction.harmless`.
"""
