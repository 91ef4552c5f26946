# ruff: noqa: RUF001
"""Tell what a task is about from the words that any task may have."""

import re

from .ranking import STOP_WORDS

# English, Spanish, Portuguese, French, German and Russian. A word of five letters or more stands for all
# that start so.
_ANY_TASK = """
    above act action address ahead all along any anything apply attention audit away back begin below best
    build bug bugs
    carry check clean close code comment complete contin critical current deal describ design doc document
    done each end ends
    everything execut feedback find finding finish first fix fixed fixes fixing flagged follow found forward
    get go going good
    handle handoff handover help here high implement important issue item items job keep know last leave
    left let list listed look
    loose make most move need needed needs next note notes now off one ones onward open order out
    outstanding over pending per pick
    plan plans point previous priorit problem proceed progress project raised read ready remain report
    resolv rest resume
    review right run said say says see session severe sort start step steps still stopped stuff summary
    tackle take taking
    task tasks thanks thing through todo turn turned unfinished up want went what whatever work working wrap write yet
    al aquí arregl con corrig de dej del desde donde el en es esta este esto falta haz hallazgo la las lo
    los para pendiente por que qué
    queda quedó retom revis se sigue siguiente tarea termin todo trabaj un una y a aqui as com da daqui do e
    faça isso o onde os parou
    resta tarefa trabalh ce ces cette des du est et fais ici là le les où qui repren reste revue suite tâche
    tout travail
    ab alle alles arbeit auf aufgabe beheb bitte das dem den der die diese dort erledig hier ist mach mache
    mit noch offen punkte
    setz setze um und was weiter wo zu übern
    в всё все выполн дальше доделай задач заверш и из исправ места на остал остан отсюда план по пожалуйста
    продолж проблем работ
    реализ ревью с со того что это этого этот
"""
# Chinese, Japanese and Korean, with the particles that join them.
_ANY_UNSPACED = re.compile(
    "[继繼][续續]|接[着著手下]|完成|剩[下余餘]|工作|任[务務]|修[复復正改]|[问問][题題]|[处處]理|解[决決]|[实實][现現施]|"
    "[执執]行|[计計][划劃画]"
    "|[审審][查核]|[发發][现現]|[开開]始|下一步|所有|按照|根[据據]|"
    "交接|[这這][个個些里裡份]?|[请請把的了从從吧中并並和来來]"
    "|続|作業|残|対応|実装|指摘|課題|引き?継|進|直|願|レビュー|タスク|[\u3040-\u309f]"
    "|(?<!\\w)(?:계속|이어|작업|남[은아]|나머지|문제|리뷰|수정|고[쳐치]|해결|구현|계획|"
    "진행|마무리|완료|시작|여기|다음|심각|나온|것|[이그해줘주])\\w*"
)
_WORD = re.compile(r"\w(?:[\w./:-]*\w)?")
_WHOLE = frozenset(_ANY_TASK.split()) | STOP_WORDS
_STARTS = tuple(word for word in _ANY_TASK.split() if len(word) >= 5)
_LONGEST_ENDING = 5


def subject(task: str) -> str:
    """The words of a task that say what it is about. "Pick this up where it was left" has none."""
    return " ".join(
        word for word in _WORD.findall(_ANY_UNSPACED.sub(" ", task)) if not _is_general(word.lower())
    )


def _is_general(word: str) -> bool:
    if word in _WHOLE or (len(word) == 1 and word.isascii()):
        return True
    return word.isalpha() and any(
        word.startswith(start) and len(word) - len(start) <= _LONGEST_ENDING for start in _STARTS
    )
