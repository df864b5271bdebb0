"""The default notices in other languages than English, by ISO 639-1 code."""

TRANSLATIONS = {
    "de": {
        "conflict": 'Hinweis: Die Dokumente nennen "{context_answer}", aber nach meinem Wissen: '
        "{memory_reply}",
        "disputed": "Hinweis: Die Dokumente widersprechen sich: {answers}.",
        "recalled": "Nach meinem Wissen: {memory_reply}",
        "outdated": "Hinweis: Ein älteres oder nachrangiges Dokument weicht ab: {outdated}.",
        "unsupported": "Hinweis: Die Dokumente belegen Folgendes nicht: {claims}",
        "overlooked": 'Hinweis: In den Dokumenten steht: "{quote}"',
        "unanswered": "Hinweis: Die Frage selbst beantworten die Dokumente nicht.",
        "unhelpful": "Die Dokumente beantworten das nicht. Nach meinem Wissen:",
        "overruled": 'Die Dokumente nennen "{context_answer}", aber nach meinem Wissen:',
        "unanswerable": "Das kann ich nicht beantworten: Die Dokumente sagen dazu nichts.",
        "closest": 'Am nächsten kommt in den Dokumenten: "{quote}"',
        "quoted": 'In den Dokumenten steht: "{quote}"',
    },
    "es": {
        "conflict": 'Nota: los documentos dicen "{context_answer}", pero según lo que sé: '
        "{memory_reply}",
        "disputed": "Nota: los documentos se contradicen: {answers}.",
        "recalled": "Según lo que sé: {memory_reply}",
        "outdated": "Nota: un documento más antiguo o menos fiable discrepa: {outdated}.",
        "unsupported": "Nota: los documentos no respaldan lo siguiente: {claims}",
        "overlooked": 'Nota: los documentos dicen: "{quote}"',
        "unanswered": "Nota: los documentos no responden a la pregunta en sí.",
        "unhelpful": "Los documentos no responden a esto. Según lo que sé:",
        "overruled": 'Los documentos dicen "{context_answer}", pero según lo que sé:',
        "unanswerable": "No puedo responder: los documentos no lo dicen.",
        "closest": 'Lo más cercano en los documentos es: "{quote}"',
        "quoted": 'Los documentos dicen: "{quote}"',
    },
    "fr": {
        "conflict": 'Remarque : les documents indiquent "{context_answer}", mais à ma '
        "connaissance : {memory_reply}",
        "disputed": "Remarque : les documents se contredisent : {answers}.",
        "recalled": "À ma connaissance : {memory_reply}",
        "outdated": "Remarque : un document plus ancien ou moins fiable diverge : {outdated}.",
        "unsupported": "Remarque : les documents ne confirment pas ceci : {claims}",
        "overlooked": 'Remarque : les documents indiquent : "{quote}"',
        "unanswered": "Remarque : les documents ne répondent pas à la question elle-même.",
        "unhelpful": "Les documents ne répondent pas à cette question. À ma connaissance :",
        "overruled": 'Les documents indiquent "{context_answer}", mais à ma connaissance :',
        "unanswerable": "Je ne peux pas répondre : les documents ne le disent pas.",
        "closest": 'Ce qui s\'en approche le plus dans les documents : "{quote}"',
        "quoted": 'Les documents indiquent : "{quote}"',
    },
}
