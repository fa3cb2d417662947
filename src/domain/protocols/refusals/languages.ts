// The ordinary words in which an error in another language than English would speak of a size, or
// of an account. They come from no one server. Each is a stem in lower case, so it finds every form.

interface Vocabulary {
  /** The prompt, or the request that holds it. */
  readonly prompt: string;
  readonly tooLarge: string;
  readonly exceeds: string;
  /** A length, or what it is counted in. */
  readonly size: string;
  /** Images, files and tools, which can be too large as well. */
  readonly otherSubject: string;
  readonly output: string;
  /** A refused key, a rate limit, a quota or a balance. */
  readonly account: string;
  readonly unknownModel: string;
}

const LANGUAGES: Readonly<Record<string, Vocabulary>> = {
  Chinese: {
    prompt: "上下文|输入|輸入|提示|请求|請求|消息|对话|對話",
    tooLarge: "[超过過太][长長大]|超[过過出]",
    exceeds: "大于|大於",
    size: "长度|長度|字符",
    otherSubject: "[图圖][片像]|文件|工具",
    output: "[输輸]出",
    account:
      "频率|頻率|频繁|限流|并发|[配限][额額]|[额額]度|[余餘][额額]|欠费|每分钟|密钥|金鑰|[鉴认]权|认证失败|" +
      "(无效的|无可用)令牌|令牌(无效|已过期)",
    unknownModel: "模型.{0,40}不存在|无可用渠道",
  },
  Japanese: {
    prompt: "入力|プロンプト|コンテキスト|リクエスト|メッセージ|会話",
    tooLarge: "(長|大き)(すぎ|過ぎ)",
    exceeds: "超え|超過",
    size: "長|サイズ|トークン|文字数",
    otherSubject: "画像|ファイル|ツール",
    output: "出力",
    account: "api ?キー|認証|レート制限|クォータ|残高|リクエスト(数)?が多",
    unknownModel: "モデル.{0,40}(見つかり|存在し)ません",
  },
  Korean: {
    prompt: "입력|프롬프트|컨텍스트|요청|메시지|대화",
    tooLarge: "너무 (길|깁|크|큽)",
    exceeds: "초과",
    size: "길이|크기|토큰",
    otherSubject: "이미지|파일|도구",
    output: "출력",
    account: "api ?키|인증|속도 제한|할당량|잔액|요청이 너무 많",
    unknownModel: "모델.{0,40}(찾을 수 없|존재하지 않)",
  },
  Russian: {
    prompt: "контекст|запрос|промпт|сообщени|ввод|вход|текст|диалог",
    tooLarge: "слишком (длин|больш|велик|много токен)",
    exceeds: "превыш",
    size: "длин|размер|токен|символ",
    otherSubject: "изображени|файл|инструмент",
    output: "вывод|ответ",
    account: "api.ключ|ключ api|авториз|квот|баланс|недостаточно средств|(лимит|много) запросов",
    unknownModel: "модель.{0,40}не (найдена|существует)",
  },
  German: {
    prompt: "eingabe|anfrage|kontext|nachricht|verlauf|unterhaltung",
    tooLarge: "zu (lang|groß|gross|viele token)",
    exceeds: "überschr|übersteig",
    size: "länge|größe|zeichen|fenster",
    otherSubject: "\\bbild|datei|werkzeug",
    output: "ausgabe|antwort",
    account: "api.schlüssel|kontingent|guthaben|zu viele anfragen|ratenlimit|pro minute",
    unknownModel: "modell.{0,40}(nicht gefunden|existiert nicht)|unbekanntes modell",
  },
  Dutch: {
    prompt: "invoer|verzoek|bericht|gesprek",
    tooLarge: "\\bte (lang|groot|veel tokens)",
    exceeds: "overschr",
    size: "lengte|grootte|tekens",
    otherSubject: "afbeelding|bestand",
    output: "uitvoer|antwoord",
    account: "api.sleutel|tegoed|te veel verzoeken",
    unknownModel: "model.{0,40}(niet gevonden|bestaat niet)",
  },
  French: {
    prompt: "requête|entrée|contexte|texte|historique",
    tooLarge: "trop (long|grand|volumineu|de jetons|de tokens)",
    exceeds: "dépass|excède",
    size: "taille|longueur|jeton|caractère|fenêtre",
    otherSubject: "fichier|outil",
    output: "sortie|réponse",
    account: "clé (d.)?api|solde insuffisant|trop de requêtes|limite de débit|par minute",
    unknownModel: "modèle.{0,40}(introuvable|inconnu|n.existe pas)",
  },
  Spanish: {
    prompt: "entrada|solicitud|petición|mensaje|contexto|texto|conversación",
    tooLarge: "demasiado (larg|grande|extens)|demasiados tokens",
    exceeds: "exced|supera|sobrepas",
    size: "longitud|tamaño|caracteres|ventana",
    otherSubject: "imagen|imágenes|archivo|herramienta",
    output: "salida|respuesta",
    account: "clave (de )?api|cuota|\\bsaldo\\b|demasiadas (solicitudes|peticiones)|por minuto",
    unknownModel: "modelo.{0,40}no (encontrado|existe)",
  },
  Portuguese: {
    prompt: "entrada|solicitação|requisição|mensage[mn]|contexto|texto|conversa\\b",
    tooLarge: "(muito|demasiado) (long|grande)|(long[oa]|grande) demais",
    exceeds: "exced|ultrapass",
    size: "comprimento|tamanho|caracteres|janela",
    otherSubject: "image[mn]|arquivo|ferramenta",
    output: "saída|resposta",
    account: "chave (d[ae] )?api|\\bcota\\b|muitas (solicitações|requisições)",
    unknownModel: "modelo.{0,40}não (foi )?(encontrado|existe)",
  },
  Italian: {
    prompt: "richiesta|messaggi|contesto|testo|conversazione",
    tooLarge: "troppo (lung|grande)|troppi token",
    exceeds: "supera|eccede",
    size: "lunghezza|dimensione|caratteri|finestra",
    otherSubject: "immagin|strument[oi]",
    output: "risposta",
    account: "chiave api|credito (insufficiente|esaurito)|troppe richieste",
    unknownModel: "modello.{0,40}non (trovato|esiste)",
  },
  Polish: {
    prompt: "żądani|zapytani|wiadomoś|kontekst|wejści",
    tooLarge: "(zbyt|za) (dług|duż)",
    exceeds: "przekr[ao]cz",
    size: "długoś|rozmiar|tokenów|znaków",
    otherSubject: "obraz|plik|narzędz",
    output: "odpowied|wyjści",
    account: "klucz api|(zbyt|za) (wiele|dużo) (żądań|zapytań)|brak środków",
    unknownModel: "nie znaleziono modelu|model.{0,40}nie istnieje",
  },
  Turkish: {
    // The lower case of "İ" is an "i" and a second dot.
    prompt: "i\u0307?ste[kğm]|girdi|mesaj|bağlam|metin",
    tooLarge: "çok (uzun|büyük)",
    exceeds: "aşıyor|aşıldı|aştı",
    size: "uzunlu|boyut|karakter",
    otherSubject: "görsel|resim|dosya",
    output: "çıktı|yanıt",
    account: "api anahtar|\\bkota|bakiye|çok fazla istek",
    unknownModel: "model.{0,40}bulunamadı",
  },
};

/** The source of a pattern that finds these words in any of the languages. */
export const inOtherLanguages = (meaning: keyof Vocabulary): string =>
  Object.values(LANGUAGES).map((words) => words[meaning]).join("|");
