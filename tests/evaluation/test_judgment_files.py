import pytest

from keyblock.collection.fields.name_matching import NameMatcher
from keyblock.errors import Invalid
from keyblock.evaluation.judgment_files import parse_labels, read_label_file, read_qrels, read_topics
from tests.tables.workbooks import build_xlsx

LABELS = "name,label\na/1.jpg,café\na/2.jpg,sea shore\n"
QRELS = "1 0 03/3793 1\n1 0 café 0\n2 0 04/10 2\n"
XML = """<top>
<num> Number: 1 </num>
<title> bed & breakfast </title>
<image> images/03/3793.jpg </image>
<image> café&amp;bar.jpg </image>
</top>
<!-- <top><num>9</num></top> -->
<top><num>2</num><image><![CDATA[b.jpg]]></image></top>
"""
TOPICS = "topic,image\n1,images/03/3793.jpg\n1,café&bar.jpg\n2,b.jpg\n"

ENCODERS = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
parametrize_encoders = pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)


def read_labels(data, column=None, key=None, names=("a/1.jpg", "a/2.jpg", "a/3.jpg")):
    return parse_labels(read_label_file(data, key), NameMatcher(names).match_all, column, key)


@parametrize_encoders
@pytest.mark.parametrize(
    "text",
    [
        LABELS,
        LABELS.partition("\n")[2],
        "My labels,\n,\n" + LABELS,
        'ID,Class,File name,Notes\n7,café,"a/1.jpg",x\n8,sea shore,a/2.jpg,\n9,,a/3.jpg,unsure\n',
        "Art,Datei\ncafé,a/1.jpg\nsea shore,a/2.jpg\n",
        "café,a/1.jpg\nsea shore,a/2.jpg\n",
        "image_id,species\na/1.jpg,café\na/2.jpg,sea shore\n",
    ],
)
def test_labels_are_the_same_however_they_are_saved(text, encode):
    assert [row[1:] for row in read_labels(encode(text))] == [("a/1.jpg", "café"), ("a/2.jpg", "sea shore")]


def test_the_column_of_labels_is_never_guessed():
    table = b"name,place,species\n1.jpg,Oslo,elk\n"
    with pytest.raises(Invalid, match="place, species with --field"):
        read_labels(table)
    assert read_labels(table, "Species")[0].label == "elk"


@parametrize_encoders
@pytest.mark.parametrize(
    "text",
    [
        QRELS,
        QRELS.replace(" ", ","),
        QRELS.replace(" ", "   "),
        QRELS.replace(" 0 ", " "),
        QRELS.replace(" 0 ", " Q0\t"),
        f"```\n{QRELS}```\n",
        "# judged in May\n" + QRELS,
        "Judgments,,\nRelevance,Doc ID,Topic\n1.0,03/3793,1\n0,café,1\n2,04/10,2\n",
        "query-id corpus-id score\n" + QRELS.replace(" 0 ", " "),
    ],
)
def test_qrels_are_the_same_however_they_are_saved(text, encode):
    actual = [row[1:] for row in read_qrels(encode(text)).judgments]
    assert actual == [("1", "03/3793", 1), ("1", "café", 0), ("2", "04/10", 2)]


@pytest.mark.parametrize("line", ["1 a", "1 0 a yes", "1 0 a 0.5", "1 Q0 a 1 0.9 run"])
def test_a_line_that_is_no_judgment_is_named(line):
    with pytest.raises(Invalid, match="line 4"):
        read_qrels(f"{QRELS}{line}\n".encode())


@parametrize_encoders
@pytest.mark.parametrize(
    "text",
    [
        TOPICS,
        TOPICS.partition("\n")[2],
        "1 images/03/3793.jpg café&bar.jpg\n2 b.jpg\n",
        "Title,Topic,Image 1,Image 2\nbeds,1,images/03/3793.jpg,café&bar.jpg\nboats,2,b.jpg,\n",
        XML,
        f'<?xml version="1.0"?>\n<topics>{XML.replace("top>", "topic>").replace("num>", "number>")}</topics>',
    ],
)
def test_topics_are_the_same_however_they_are_saved(text, encode):
    actual = [(line.topic, example) for line in read_topics(encode(text)).lines for example in line.examples]
    assert actual == [("1", "images/03/3793.jpg"), ("1", "café&bar.jpg"), ("2", "b.jpg")]


def test_a_topic_named_like_a_title_is_not_a_header():
    assert read_topics(b"topic1 image7\n").lines == [("topic1", ["image7"])]


@pytest.mark.parametrize("plain_count", [0, 20, 300])
def test_commas_in_space_separated_ids_and_labels_are_not_separators(plain_count):
    names = [*(f"c{number}.jpg" for number in range(plain_count)), "Paris,France.jpg"]
    qrels = read_qrels("".join(f"1 0 {name} 1\n" for name in names).encode())
    labels = read_labels("".join(f"{name} city,old\n" for name in names).encode(), names=names)
    assert [judgment.image for judgment in qrels.judgments] == names
    assert [row[1:] for row in labels] == [(name, "city,old") for name in names]


def test_a_space_after_a_comma_or_inside_quotes_is_not_a_separator():
    names = ["a.jpg", "Paris, France.jpg"]
    labels = read_labels(b'a.jpg Rome, Italy\nParis, France.jpg "old city"\n', names=names)
    assert [row[1:] for row in labels] == [("a.jpg", "Rome, Italy"), (names[1], "old city")]
    assert [row.image for row in read_qrels(b"1 0 a.jpg 1\n1 0 Paris, France.jpg 0\n").judgments] == names


def test_a_list_written_by_pandas_is_split():
    qrels = read_qrels(b"query,relevant\nq.jpg,\"['a.jpg', 'b, c.jpg']\"\n")
    assert [row.image for row in qrels.judgments] == ["a.jpg", "b, c.jpg"]


def test_other_columns_do_not_turn_labels_into_pairs():
    assert read_labels(b"name,label,number,target\na/1.jpg,elk,1,0\n") == [(2, "a/1.jpg", "elk")]


def test_a_query_image_column_holds_the_examples_of_a_topic():
    assert read_topics(b"id,query image\n1,a.jpg\n").lines == [("1", ["a.jpg"])]


def test_commas_in_every_qrels_id_without_an_extension_are_not_separators():
    assert [row.image for row in read_qrels(b"1 0 a,b 1\n1 0 c,d,e 0\n").judgments] == ["a,b", "c,d,e"]


@parametrize_encoders
@pytest.mark.parametrize(
    "text",
    [
        "query,relevant\nq.jpg,1.jpg\nq.jpg,2.jpg\n",
        "q.jpg,1.jpg\nq.jpg,2.jpg\n",
        "query,image\nq.jpg,1.jpg\nq.jpg,2.jpg\n",
        "query relevant\nq.jpg 1.jpg\nq.jpg 2.jpg\n",
        "Query,Relevant\nq.jpg,1.jpg 2.jpg\n",
        "Notes,Relevant 1,Relevant 2,Query\nblurred,1.jpg,2.jpg,q.jpg\n",
        "query,relevant,score\nq.jpg,1.jpg,1\nq.jpg,2.jpg,1\n",
        "q.jpg 0 1.jpg 1\nq.jpg 0 2.jpg 1\n",
        "q.jpg 1.jpg 2.jpg\n",
        "Anfrage,Treffer\nq.jpg,1.jpg\nq.jpg,2.jpg\n",
        "database,query\n1.jpg,q.jpg\n2.jpg,q.jpg\n",
        "query,image,relevant\nq.jpg,1.jpg,TRUE\nq.jpg,2.jpg,true\n",
    ],
)
def test_pairs_of_query_and_relevant_image_are_judgments(text, encode):
    qrels = read_qrels(encode(text))
    assert [row[1:] for row in qrels.judgments] == [("q.jpg", "1.jpg", 1), ("q.jpg", "2.jpg", 1)]
    assert qrels.names_queries


@pytest.mark.parametrize("header", ["query,image,verdict", "query,candidate,relevant"])
def test_grades_or_images_under_an_unknown_title_are_refused(header):
    with pytest.raises(Invalid, match="are neither topic, image, relevance nor query, relevant"):
        read_qrels(f"{header}\nq.jpg,1.jpg,0\n".encode())


def test_numbered_topics_without_a_column_of_grades_are_refused():
    with pytest.raises(Invalid, match="the titles topic, image are neither"):
        read_qrels(b"topic,image\n1,a.jpg\n")


def test_pairs_given_as_labels_point_to_the_right_option():
    with pytest.raises(Invalid, match="--qrels"):
        read_labels(b"query,relevant\na/1.jpg,a/2.jpg\n")


def test_key_names_the_column_of_images():
    assert read_labels(b"name,copy,label\n1.jpg,2.jpg,elk\n", key="Copy")[0].image == "2.jpg"


def test_labels_qrels_and_topics_are_read_from_the_data_sheet_of_a_workbook():
    def build_workbook(*rows):
        return build_xlsx({"Notes": [["Judged in May"]], "Data": rows})

    assert read_labels(build_workbook(["name", "label"], [1, "elk"])) == [(2, "1", "elk")]
    assert read_qrels(build_workbook([7, 0, 3793, 2])).judgments == [(1, "7", "3793", 2)]
    assert read_topics(build_workbook(["topic", "image"], [7, "a.jpg"])).lines == [("7", ["a.jpg"])]


def test_an_empty_cell_does_not_shift_the_others():
    with pytest.raises(Invalid, match="line 2 lacks"):
        read_qrels(b"1,0,a,1\n1,0,,1\n2,0,b,1\n")


def test_an_unquoted_separator_in_a_label_is_refused():
    with pytest.raises(Invalid, match="line 4 has more than 2 cells"):
        read_labels(f"{LABELS}a/3.jpg,sea, shore\n".encode())
