# ruff: noqa: RUF001
"""What a piece of a note says of its own standing: forbidden, open, decided, done.

Marks mean the same in every language. The words are for English, Spanish, Portuguese, French, German,
Russian, Chinese, Japanese and Korean, in that order, as patterns in which `~` is any ending.
"""

import re
from enum import IntFlag, auto
from functools import cached_property

from ..ranking import UNSPACED


class Cue(IntFlag):
    NONE = 0
    FORBIDDEN = auto()
    OPEN = auto()
    DECIDED = auto()
    CURRENT = auto()
    CHECKOUT = auto()  # Where the work is.
    REQUIRED = auto()
    SEVERE = auto()
    MIDDLING = auto()
    MINOR = auto()
    DONE = auto()
    REVISED = auto()  # It takes back something that was said before.
    NEGATED = auto()
    STRESSED = auto()
    VOID = auto()  # It has itself been taken back.


_GRADED = Cue.SEVERE | Cue.MIDDLING | Cue.MINOR
_CLAUSE = r"(?<![\w,] )"
# Where two cues fit the same words, the earlier wins.
_WORDS = {
    Cue.REVISED: r"""
        (?<!\w )(?:update(?= ?[:(\d])|edit(?=:)|correction|actually), no longer, turn(?:s|ed) out,
        i was wrong, scratch that,
        after all, supersedes, (?:is|are) now, now (?:pass|work)~, never mind, change of plan
        actualización(?=:), corrección(?=:), ya no, atualização(?=:), correção(?=:), já não
        mise à jour(?= ?:), finalement, nachtrag, korrektur, nicht mehr, обновление(?=:), поправка, больше не
        更新(?=[:：]), 更正, 不再, 追記, 訂正, 정정, 업데이트(?=:), 더 이상
    """,
    Cue.FORBIDDEN: rf"""
        (?<!\bi )(?<!s )(?<!they )(?<!that )(?<!which )(?:do not|don'?t),
        (?:(?<!\w )|(?<=\band )|(?<=\bbut )|(?<=\bso )|(?<=\bwe )|(?<=\byou )|(?<=\bplease ))never(?! \w+(?:[^e]ed|[^s]s)\b),
        (?:must|should|shall) (?:not|never),
        (?:must|should)n't, {_CLAUSE}avoid, under no circumstances, forbidden, prohibited, off.limits,
        hands off, hold off,
        (?:not|\w+n't) (?:yet |been |be )*(?:approved|allowed|permitted|authori[sz]ed|safe|signed off),
        only (?:after|once|with),
        without (?:\w+ )?(?:approval|permission|asking), leave (?:\S+ ){{1,4}}alone,
        (?:warning|caution|important)(?=:), careful, beware
        nunca, prohibid~, no (?:se )?deb~, no (?:está |ha sido )?(?:aprobad|autorizad)~, cuidado,
        {_CLAUSE}no \w+(?:[aei]r|[ae]s) (?:el|las?|los|una?|en|de|nada|ning~|todavía)
        proibid~, não (?:se )?deve~, não (?:está |foi )?(?:aprovad|autorizad)~, {_CLAUSE}não \w+[aer]
        ne (?:surtout )?(?:pas|jamais), n(?:e |')\w+ez (?:pas|jamais), {_CLAUSE}ne \w+ (?:pas|jamais),
        ne (?:doit|doivent|faut) (?:pas|jamais),
        interdit~, pas (?:encore )?(?:approuvé|autorisé|validé)~
        niemals, keinesfalls, auf keinen fall, verboten, achtung,
        (?:darf|dürfen) (?:\S+ ){{0,5}}(?:nicht|nie|kein~), bitte (?:nicht|kein~),
        nicht (?:freigegeben|genehmigt|erlaubt), (?:nicht|nie) (?!ge)\w+(?:en|ern|eln)(?=[.!,;:]|$)
        нельзя, запрещ~, никогда, внимание, не (?:должн~|одобр~|согласован~|\w+(?:ть|ти|йте|ите|ай|яй))
        不要, 不得, 禁止, 严禁, 嚴禁, 勿, 不允[许許], 不可(?![用能]), 未(?:获|獲|经|經)?批准, 千万, 注意, 警告
        ないで, ないこと, ては(?:いけ|なら), 厳禁, 未承認, 承認されていま, 금지, 지 ?마, 지 ?말, 면 안, 절대,
        주의, 승인되지 않
    """,
    Cue.CHECKOUT: r"""
        branch, worktree, un(?:committed|pushed), not (?:yet |been )*(?:committed|pushed), rama, branche,
        ветк~, 分支, ブランチ, 브랜치
    """,
    Cue.OPEN: r"""
        still, yet, remain~, pending, outstanding, unresolved, un(?:tested|verified|finished), incomplete, missing,
        (?:is|are|left|stays?) open, next, to.do(?=:), block(?:ed|er|ers|ing),
        fail(?:s|ing), (?<!to )fail(?![ -]\w), (?<=tests )fail, broken,
        (?<=\| )open(?= \|), (?<=status: )open,
        deferred, in progress,
        waiting, partial(?:ly)?, didn't get to, follow.ups?, backlog, not (?:been )?(?:verified|tested|run|started)
        pendiente~, falta~, todavía, aún, siguiente~, próxim~, bloquead~, pendente~, ainda
        reste~, restant~, à faire, en attente, en cours, pas encore, prochain~, bloqu[ée]~, échoue~, manqu~
        noch, (?:ver)?bleib~, offen(?:e[nrs]?)?, ausstehend~, fehl(?:t|en), nächste~, blockiert
        остал[ои]сь, оставш~, ещ[её] не, пока не, следующ~, заблокирован~, падает, отсутству~
        待[办辦处處完解确確修]~, 尚未, 仍, [还還][没沒未需], 下一步, 剩[余餘], 阻塞, 缺[少失], 未,
        残[りっ課作タ], まだ, 次[のに], 保留, 対応中
        아직, 남[은아았], 미(?:완|해결|구현|적용), 다음, 보류, 누락, 진행 ?중
    """,
    Cue.DECIDED: r"""
        deci(?:sion|ded)~, agreed, chose, chosen, settled on, (?:going|went|go) with, intentional~,
        deliberate~, by design, on purpose,
        recommend~, conclusion~, verdict, root cause, lesson~, invariant~, out of scope,
        user (?:confirmed|wants|asked|said|prefers)
        deci(?:sión|siones|são|sões|di[dm]~), acord(?:ad|am)~, recom[ei]+nd~, conclus(?:ión|ão), décision~,
        décidé~, convenu, recommand~
        entsch(?:eidung|ieden)~, beschlossen, empfehlung~, fazit, bewusst, решени[ея], решил~, договорил~,
        рекоменд~, вывод~
        [决決][定策], [结結][论論], 建[议議], 方針, 推奨, 결정, 결론, 권장, 권고
    """,
    Cue.CURRENT: r"""
        current(?:ly)?, right now, as of, at the moment, status, pushed, committed, merged, deployed
        actual(?:mente)?, estado, atual(?:mente)?, actuel~, état, statut, aktuell~, derzeit, stand(?=:)
        текущ~, сейчас, статус, [当當]前, 目前, [现現][状狀在], 현재, 현황
    """,
    Cue.REQUIRED: r"""
        must, needs?, should, required?s?, ha(?:ve|s) to, always, only, before, until, unless, make sure, ensure, keep
        debe~, hay que, necesi~, siempre, solo, antes de, deve~, precis~, sempre, doit, doivent, faut,
        toujours, avant de
        muss, müssen, soll~, immer, nur, bevor, нужно, надо, долж~, необходимо, только, обязательно
        必[须須要ず], 需要, [务務]必, [应應][该該], べき, ください, 반드시, 필요, 필수, 해야
    """,
    Cue.DONE: r"""
        done, complete[d]?, finished, fixed, resolved, closed, landed, shipped, implemented, accomplish~, applied
        hecho~, (?:completad|terminad|realizad|corregid|resuelt|feit|concluíd|corrigid|resolvid)[oa]s?
        fait, (?:terminé|corrigé|résolu|réalisé)~, erledigt~, abgeschlossen~, behoben~, fertig, umgesetzt
        сделан~, готово, выполнен~, исправлен~, заверш[её]н~
        完成, 已(?:修[复復]|解[决決]|[实實][现現]), 完了, 済, 완료, 해결됨, 수정됨
    """,
    Cue.NEGATED: r"""
        not, no, cannot, \w+n't, never, none, nothing, without, sin, não, sem, pas, aucun~, nicht, kein~,
        ohne, не, нет, без
        不, [没沒], [无無]法, ない, ません, 않, 없
    """,
}
# These say something only in a heading, or in a label such as "Risks:".
_TITLES = {
    Cue.FORBIDDEN: r"""
        constraints?, rules?, warnings?, gotchas?, pitfalls?, caveats?, non.goals?, guardrails?, don'ts, not to
        restricci~, reglas, advertencias?, restriç~, regras, avisos?, contraintes?, règles, pièges, regeln,
        einschränkung~, warnung~
        ограничени~, правила, [约約]束, 限制, [规規][则則], 制約, 제약, 규칙
    """,
    Cue.OPEN: r"""
        open, to.?dos?, left, issues, problems?, bugs, findings, gaps?, risks?, questions, actions?,
        immediate~, resum(?:e|ing), pick~ up,
        priorit~, goals?, (?<!\d )tasks?(?! \d), order, verif(?:y|ication)
        problemas?, hallazgos, riesgos, preguntas, tareas, achados, riscos, tarefas, objetivos?, problèmes?,
        risques, tâches, objectifs?
        probleme, befunde, risiken, fragen, aufgaben, ziele?, проблем~, риски, вопросы, задачи, цел[ьи]
        [问問][题題], [风風][险險], 目[标標], [验驗][证證], 課題, リスク, 문제, 이슈, 위험, 할 일, 목표
    """,
    Cue.CURRENT: r"""
        state, summary, tl;dr, where (?:\w+ ){1,2}(?:are|stand~), resumen, resumo, résumé, stand,
        zusammenfassung, состояние, итог~
        [状狀][态態況], [总總][结結], 摘要, 概要, 상태, 요약
    """,
    Cue.DONE: r"""
        what (?:\w+ )?(?:did|changed), changes made, changelog, history,
        (?:files )?(?:modified|changed|created), references$, appendix,
        strengths, positive~, historial, histórico, referencias, historique, verlauf, anhang, история,
        [历歷]史, 附[录錄], [参參]考, 履歴, 이력, 참고
    """,
}
# So do these, or where they are written as a label: in capitals, in bold, in brackets or in a cell.
_GRADES = {
    Cue.SEVERE: r"""
        critical, high, blocker, urgent~, immediate~, major, p[01], crític[oa]s?, alt[oa], critique~, haute, élevée?,
        kritisch~, hoch
        критич~, высок~, [严嚴]重, [紧緊]急, 高(?![\u3400-\u9fff]), 高[危优優], 重大, 致命, 심각, 긴급, 높음, 치명
    """,
    Cue.MIDDLING: r"""
        medium, moderate, p2, m[eé]di[oa], moyen~, mittel, средн~, 中(?![\u3400-\u9fff]), 中[危等优優], 보통, 중간
    """,
    Cue.MINOR: r"""
        low, minor, nits?, optional, cosmetic, info(?:rmational)?, future, nice.to.have, p[34], baj[oa],
        baix[oa], menor~, opcional
        faible, mineur~, niedrig, gering, низк~, 低(?![\u3400-\u9fff]), 低[危优優], 可[选選], 軽微, 낮음, 경미
    """,
}
_MARKS = {
    Cue.FORBIDDEN: r"[⛔🚫🛑]|^[\s>*\d.-]*+[⚠❗‼]",
    Cue.OPEN: r"\[[ ~!]\] |[☐□◻⬜❌✗✘⏳🚧🔄❓]|\b(?:TODO|FIXME|WIP|TBD)\b",
    Cue.DONE: r"\[[xX]\] |[☑☒✅✓✔]",
    Cue.SEVERE: r"[🔴🟠🚨🔥]",
    Cue.MIDDLING: r"🟡",
    Cue.MINOR: r"[⚪🔵🟢]",
    Cue.CURRENT: r"\b(?=[a-f]*+\d)(?=\d*+[a-f])[\da-f]{7,12}\b|\b(?:origin|feat|feature|wip)/\w",
    Cue.STRESSED: r"(?<!\w)\*\*(?!\s)[^*]{3,200}+(?<!:)\*\*(?!:| [-–—] )|\b(?:NOT|NEVER|MUST|ONLY)\b|\w[!！](?!\S)",
    Cue.VOID: r"^[\W\d]{0,12}?~~[^~]++~~\W*+$",
}
_LABELS = re.compile(
    r"\*\*[^*\n]{1,40}+\*\*|[\[(【（][^\])】）\n]{1,24}+[\])】）](?!\()|(?<=\|)[^|\n]{1,24}+(?=\|)"
    r"|\b[A-Z][A-Z\d ]{1,24}+\b"
    r"|^[^:：\n]{1,30}+[:：](?:[^\n]{1,24}+$)?"
)
_VOID = re.compile(
    r"(?:^|[(\[\uff08:\u2014-] ?)(?:superseded\b[^)\]]*|obsolet[eoa]|outdated|"
    r"obsolète|veraltet|überholt|устарел\w*|已过时|廃止|폐기)"
    r"(?:[)\]\uff09:]|$)",
    re.IGNORECASE,
)
_CODE = re.compile(r"`[^`\n]*+`|\]\([^)\s]*+\)")
_RULER = re.compile(r"\n[ |:]*+-[- :]*+\|[-|: ]*+\r?\n")
_ASIDE = re.compile(r"\([^()\n]*+\)")
_LONGEST_NAME = 48  # A longer title is a statement, in which "order" or "rules" may mean anything.
_NEAR = 24  # Characters within which a "not" or a "must" bears on a "done".


class _Vocabulary:
    """One pass finds every cue, since no two may claim the same words."""

    def __init__(self, words: dict[Cue, str]) -> None:
        self._cues, self._words = list(words), list(words.values())

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """For scripts with spaces, and without. They are slow to compile, and only prose needs them."""
        lists = [re.split(r",?\s*\n\s*|, ", text.strip().replace("~", r"\w*")) for text in self._words]
        is_unspaced = re.compile(f"[{UNSPACED}]").search
        spaced = ("|".join(word for word in some if not is_unspaced(word)) for some in lists)
        unspaced = (
            "|".join(word.removesuffix(r"\w*") for word in some if is_unspaced(word)) for some in lists
        )
        return (
            re.compile(rf"\b(?=\w)(?:{'|'.join(f'(?:{some})()' for some in spaced)})\b"),
            re.compile(rf"(?=[{UNSPACED}])(?:{'|'.join(f'(?:{some})()' for some in unspaced)})"),
        )

    def find(self, text: str) -> Cue:
        text = " ".join(text.lower().replace("*", "").replace("_", " ").replace("’", "'").split())
        found, undone_until = 0, -1
        for pattern in self._patterns[: 1 if text.isascii() else 2]:
            for match in pattern.finditer(text):
                cue = self._cues[(match.lastindex or 1) - 1]
                if cue is Cue.DONE and match.start() <= undone_until:
                    cue = Cue.OPEN
                elif cue in (Cue.NEGATED, Cue.REQUIRED, Cue.OPEN, Cue.FORBIDDEN):
                    undone_until = match.end() + (_NEAR // 2 if cue is Cue.REQUIRED else _NEAR)
                found |= cue.value
        return Cue(found)


_in_words, _in_titles, _in_grades = (_Vocabulary(words).find for words in (_WORDS, _TITLES, _GRADES))
_ANY_MARK = re.compile("|".join(f"(?:{marks})()" for marks in _MARKS.values()))
_MARKED = list(_MARKS)


def cues(text: str) -> Cue:
    """Of a sentence, an item or a row."""
    prose = _CODE.sub("x", text)
    found = _in_words(prose) | _marks(text)
    found |= _in_grades(" | ".join(_LABELS.findall(prose)))
    # A small table is one unit, and is as grave as its gravest row.
    return found & ~(Cue.MIDDLING | Cue.MINOR) if found & Cue.SEVERE and _rows_of(text)[1:] else found


def title_cues(text: str, outer: Cue) -> Cue:
    """Of a heading or a lead-in, with those of the `outer` headings that it does not overrule."""
    prose = _CODE.sub("x", text)
    said, name = cues(text), _ASIDE.sub("", prose)
    named = _in_titles(name) | _in_grades(name) if len(name) <= _LONGEST_NAME else Cue.NONE
    named |= Cue.VOID if _VOID.search(prose) else Cue.NONE
    if said & Cue.DONE or (outer & Cue.DONE and not said & Cue.OPEN):
        named &= ~Cue.OPEN  # "Bugs fixed" are no open bugs.
    found = said | named
    if found & _GRADED and not _in_words(prose) & Cue.FORBIDDEN:
        found &= ~Cue.FORBIDDEN  # Before a grade, a warning sign is only its colour.
    if found & (Cue.DONE | Cue.OPEN | Cue.FORBIDDEN | Cue.DECIDED):
        outer &= ~(Cue.DONE | Cue.OPEN)
    if found & _GRADED:
        outer &= ~_GRADED
    return found | outer


def is_closed(text: str) -> bool:
    """Whether a mark or a label says that it is done. A "fixed" in the midst of a sentence does not."""
    labels = (
        _marks(row) | _in_words(" | ".join(_LABELS.findall(_CODE.sub("x", row)))) for row in _rows_of(text)
    )
    return all(said & (Cue.DONE | Cue.OPEN) == Cue.DONE for said in labels)


def _rows_of(text: str) -> list[str]:
    """The rows under a table's header. Any other text is one row."""
    ruler = _RULER.search(text)
    return (text[ruler.end() :].strip().splitlines() if ruler else []) or [text]


def _marks(text: str) -> Cue:
    return Cue(sum({_MARKED[(match.lastindex or 1) - 1].value for match in _ANY_MARK.finditer(text)}))
