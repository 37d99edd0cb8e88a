from .paper.figure import paper_figure as paper_figure
from .paper.table import paper_table as paper_table
from .publishing import figures as figures
from .publishing import page as page
from .publishing import save_plots as save_plots
from .publishing import write_page as write_page
