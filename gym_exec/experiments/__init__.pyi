from .algorithms.distillation import OPD as OPD
from .algorithms.distillation import VecTeacher as VecTeacher
from .algorithms.pathwise import Pathwise as Pathwise
from .algorithms.sequence import SequenceExtractor as SequenceExtractor
from .plugins.registry import register_algorithm as register_algorithm
from .plugins.registry import register_model as register_model
from .plugins.registry import register_preprocessor as register_preprocessor
