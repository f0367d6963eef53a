"""Caption files in every format, as editors, spreadsheets and scripts write them."""

import json

import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.datasets.captions.reader import read_captions
from pipeline.datasets.params import ColumnParams

ROWS = [["007.jpg", 'A "café", open'], ["007.jpg", "Snow"], ["b c.jpg", "Door #1 here; shut"]]
CSV = 'image,caption\n007.jpg,"A ""café"", open"\n007.jpg,Snow\nb c.jpg,"Door #1 here; shut"\n'
CSV_BODY = CSV.partition("\n")[2]
TSV = "".join(f"{image}\t{caption}\n" for image, caption in ROWS)
JSON_LINES = "".join(json.dumps({"file_name": image, "text": text}) + "\n" for image, text in ROWS)
OBJECTS = [{"image": image, "caption": caption} for image, caption in ROWS]
COCO = {
    "images": [{"id": 7, "file_name": "007.jpg"}, {"id": "b", "file_name": "b c.jpg"}],
    "annotations": [
        {"image_id": image_id, "caption": caption}
        for image_id, (_, caption) in zip([7, "7", "b"], ROWS, strict=True)
    ],
}


def write_and_read_file(directory, name, text, **columns):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_captions(directory / name, ColumnParams(**columns))


def list_pairs(table):
    return table[["file", "caption"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.txt", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", "sep=;\n" + CSV.replace("jpg,", "jpg;").replace("image,", "image;")),
        ("a.csv", " File Name , CAPTION \n" + CSV_BODY.replace("jpg,", "jpg , ")),
        ("a.csv", "My birds, 2026\n,\n\n" + CSV.replace("\n", "\n,\n\n")),
        ("a.csv", CSV.replace("\n", ",,\n")),
        ("a.csv", CSV.replace(", open", ",\r\nopen").replace("é", "e\u0301")),
        ("a.csv", CSV.replace("Snow\n", "Snow\nimage,caption\n")),
        ("a.csv", CSV_BODY),
        (
            "a.csv",
            ",photo,id,description\n"
            + CSV_BODY.replace("jpg,", "jpg,5,").replace("007", "0,007").replace("b c", "1,b c"),
        ),
        (
            "a.csv",
            'caption 1 (best),Caption B,img\n"A ""café"", open",Snow,007.jpg\n'
            "Door #1 here; shut,,b c.jpg",
        ),
        (
            "a.csv",
            """image,captions\n007.jpg,"['A ""café"", open', 'Snow', nan]"\n"""
            "b c.jpg,Door #1 here; shut",
        ),
        ("a.csv", "image_name| comment_number| comment\n" + TSV.replace("\t", "| 0| ")),
        (
            "a.csv",
            'image,caption_1,caption_1_score,caption_2\n007.jpg,"A ""café"", open",0.9,Snow\n'
            "b c.jpg,Door #1 here; shut,0.4,",
        ),
        ("a.tsv", "filename\tsentence\n" + TSV),
        ("a.tsv", TSV),
        ("a.tsv", CSV.replace("jpg,", "jpg\t").replace("image,", "image\t")),
        ("metadata.jsonl", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n")),
        (
            "a.json",
            json.dumps(
                [
                    {"image": "007.jpg", "caption": [ROWS[0][1], "Snow"]},
                    {"caption": ROWS[2][1], "image": "b c.jpg"},
                ]
            ),
        ),
        ("a.json", "\ufeff" + json.dumps(COCO, indent=1)),
        ("a.json", JSON_LINES),
        ("a.txt", JSON_LINES),
        ("a.jsonl", json.dumps(OBJECTS)),
        ("a.json", json.dumps({"version": 1, "images": OBJECTS})),
        ("a.json", json.dumps({"annotations": OBJECTS})),
        ("a.json", json.dumps({"007.jpg": [ROWS[0][1], "Snow"], "b c.jpg": ROWS[2][1]})),
        ("a.json", json.dumps({"7": OBJECTS[:2], "8": OBJECTS[2:]})),
        ("a.csv", CSV + "007.jpg,\n007.jpg,#N/A\nb c.jpg, . \n"),
        ("a.csv", CSV.replace("Snow", "<start> Snow <end>")),
        ("a.csv", CSV.replace("Snow", "startseq Snow endseq")),
        (
            "a.json",
            json.dumps(
                {
                    "images": [
                        {"filename": image, "sentences": [{"raw": text}]} for image, text in ROWS
                    ]
                }
            ),
        ),
    ],
)
def test_every_format_yields_the_same_captions(tmp_path, name, text):
    assert list_pairs(write_and_read_file(tmp_path, name, text)) == ROWS


def test_unbalanced_quote_in_tsv_is_caption_text(tmp_path):
    text = 'image\tcaption\na.jpg\t"Stop\nb.jpg\tA nail of 3"\n'
    assert list_pairs(write_and_read_file(tmp_path, "a.tsv", text)) == [
        ["a.jpg", '"Stop'],
        ["b.jpg", 'A nail of 3"'],
    ]


@pytest.mark.parametrize("delimiter", ["\t", "|"])
@pytest.mark.parametrize("stray", ['"Stop', '"Stop" sign', 'A nail of 3"'])
@pytest.mark.parametrize("stray_index", range(4))
def test_stray_quote_affects_no_other_row(tmp_path, delimiter, stray, stray_index):
    cells = ['"A ""stop"" sign"', '"Two\nlines"', 'A nail of 5"']
    expected = ['A "stop" sign', "Two lines", 'A nail of 5"']
    cells.insert(stray_index, stray)
    expected.insert(stray_index, stray)
    rows = [f"{index}{delimiter}{cell}" for index, cell in enumerate(cells)]
    text = "\n".join([f"image{delimiter}caption", *rows])
    assert write_and_read_file(tmp_path, "a.tsv", text)["caption"].tolist() == expected


@pytest.mark.parametrize("value", ["NA", "N/A", "None", "nan", "NULL"])
def test_missing_value_marker_is_text_only_as_a_single_caption(tmp_path, value):
    table = write_and_read_file(
        tmp_path, "a.csv", f"image,caption_1,caption_2\na.jpg,A dog,{value}"
    )
    assert list_pairs(table) == [["a.jpg", "A dog"]]
    assert list_pairs(write_and_read_file(tmp_path, "a.csv", f"image,caption\na.jpg,{value}")) == [
        ["a.jpg", value]
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Bild,Titel,Teil,caption\na.jpg,Ein Hund,dev,no"),
        ("a.json", '{"data": [{"Bild": "a.jpg", "Titel": "Ein Hund", "Teil": "dev"}]}'),
        (
            "a.json",
            '{"images": [{"id": 1, "file_name": "no", "Bild": "a.jpg", "Teil": "dev"}], '
            '"annotations": [{"image_id": 1, "caption": "no", "Titel": "Ein Hund"}]}',
        ),
        (
            "a.json",
            '{"images": [{"filename": "no", "Bild": "a.jpg", "Teil": "dev", "split": "test", '
            '"sentences": [{"raw": "no", "Titel": "Ein Hund"}]}]}',
        ),
    ],
)
def test_column_options_apply_to_every_format(tmp_path, name, text):
    table = write_and_read_file(tmp_path, name, text, image="Bild", caption="Titel", split="Teil")
    assert table[["file", "caption", "split"]].to_numpy().tolist() == [["a.jpg", "Ein Hund", "val"]]


def test_column_option_is_rejected_for_a_token_file(tmp_path):
    with pytest.raises(DualcapError, match="`Teil`"):
        write_and_read_file(tmp_path, "a.txt", "a.jpg#0\tA dog", split="Teil")


def write_and_read_workbook(path, frames, **options):
    with pd.ExcelWriter(path) as writer:
        for name, frame in frames.items():
            frame.to_excel(writer, sheet_name=name, **options)
    return read_captions(path, ColumnParams())


def test_workbook_with_title_notes_numeric_ids_and_error_cells_is_read(tmp_path):
    frame = pd.DataFrame({"id": [7, 7, 8, 8], "Caption": ["A\n dog", "#N/A", "None", None]})
    frames = {"Notes": pd.DataFrame({"Author": ["Me"]}), "Birds": frame}
    table = write_and_read_workbook(tmp_path / "a.xlsx", frames, startrow=2, startcol=1)
    assert list_pairs(table) == [["7", "A dog"], ["8", "None"]]


def test_multiple_caption_sheets_must_be_named_after_splits(tmp_path):
    frames = [pd.DataFrame(OBJECTS[:2]), pd.DataFrame(OBJECTS[2:])]
    table = write_and_read_workbook(tmp_path / "a.xlsx", {"Train": frames[0], "Test": frames[1]})
    assert (list_pairs(table), table["split"].tolist()) == (ROWS, ["train", "train", "test"])
    with pytest.raises(DualcapError, match="several sheets: 'Old', 'New'"):
        write_and_read_workbook(tmp_path / "a.xlsx", {"Old": frames[0], "New": frames[1]})


def test_parquet_with_lists_nulls_and_index_is_read(tmp_path):
    captions = [[ROWS[0][1], None, "Snow"], [ROWS[2][1]]]
    frame = pd.DataFrame({"file_name": ["007.jpg", "b c.jpg"], "text": captions, "n": [1, None]})
    frame.set_index("file_name").to_parquet(tmp_path / "metadata.parquet")
    assert list_pairs(read_captions(tmp_path / "metadata.parquet", ColumnParams())) == ROWS
    assert list_pairs(read_captions(tmp_path, ColumnParams())) == ROWS
    with pytest.raises(DualcapError, match="several metadata files"):
        write_and_read_directory(tmp_path, {"metadata.csv": CSV})


def test_column_options_override_detection(tmp_path):
    text = "Bild,Text,Text 2,Titel,Teil\na.jpg,no,no,Ein Hund,DEV"
    table = write_and_read_file(
        tmp_path, "a.csv", text, image="bild", caption="Titel", split="Teil"
    )
    assert table[["file", "caption", "split"]].to_numpy().tolist() == [["a.jpg", "Ein Hund", "val"]]
    assert list_pairs(
        write_and_read_file(tmp_path, "a.csv", text, image="Bild", caption="Text")
    ) == [["a.jpg", "no"]]
    with pytest.raises(DualcapError, match="`Fach`"):
        write_and_read_file(tmp_path, "a.csv", text, image="Bild", split="Fach")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "Bild,Titel\n" + CSV_BODY, "line 1 is missing required columns.*Bild,Titel"),
        ("a.csv", "image,text,description\na.jpg,a,b", "could be 'text' or 'description'"),
        ("a.csv", CSV + "c.jpg,A dog, running\n", "line 5 has more cells"),
        ("a.csv", CSV.replace("\n", ",\n") + "c.jpg,A dog, running\n", "line 5 has more cells"),
        ("a.csv", CSV + 'c.jpg,"Stop" sign\n', "line 5 has a quote"),
        ("a.csv", CSV + 'c.jpg,"A dog\nd.jpg,A cat\n', "line 5 has a quote"),
        ("a.csv", CSV + 'c.jpg,"A dog\nd.jpg,A nail of 3"\n', "line 5 has a quote"),
        ("a.csv", CSV + "c.jpg\n", "line 5 has a caption with no words"),
        ("a.csv", CSV + ",A dog\n", "line 5 has no image name"),
        ("a.csv", CSV + "C:\\photos\\c.jpg,A dog\n", "inside the image directory"),
        ("a.csv", "image,caption,split\na.jpg,A dog,holdout", "'holdout' is not train"),
        ("a.csv", "id,foto,caption\n1,002.jpg,A dog", "could be '1' or '002.jpg'"),
        ("a.csv", "image,caption\n", "contains no captions"),
        ("a.csv", CSV.encode("cp1252"), "CSV UTF-8"),
        ("a.xlsx", b"PK\x03\x04\x14\x00\x06\x00\x08\x00\xb5", "not a readable Excel workbook"),
        ("a.parquet", "image,caption", "not a readable Parquet file"),
        ("a.csv", "image,n,caption\na.jpg,0,A dog\na.jpg,1 A cat", "line 3 has 2 cells"),
        (
            "a.csv",
            "image,caption_1,caption_2\na.jpg,A dog,\nb.jpg,NA,NA",
            "line 3 has a caption with no",
        ),
        ("a.csv", "image,prompt,answer\na.jpg,What is it?,A dog", "could be 'prompt' or 'answer'"),
        ("a.csv", "image,caption,is_valid\na.jpg,A dog,True", "boolean column 'is_valid'"),
        ("a.csv", "image,caption,x,y\na.jpg,a,train,val\nb.jpg,b,val,test", "in 'x' or 'y'"),
        ("a.txt", "2026 was a good year\nfor birds and more", "is missing required columns"),
        ("a.jsonl", JSON_LINES + '{"file_name": "c.jpg",\n', "line 4 is not valid JSON"),
        ("a.jsonl", JSON_LINES + "[1]", "line 4 should be an object"),
        ("a.jsonl", JSON_LINES + '{"file_name": "c.jpg"}', "line 4 is missing required columns"),
        (
            "a.jsonl",
            JSON_LINES + '{"file_name": "c.jpg", "text": {"a": 1}}',
            "expected a string or an integer",
        ),
        (
            "a.jsonl",
            JSON_LINES + '{"file_name": "c.jpg", "text": "a \\ud83d"}',
            "unpaired UTF-16 surrogate",
        ),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", '"A dog"', "should be an object"),
        ("a.json", '{"a.jpg": {"label": "dog"}}', "key 'a.jpg' is missing required columns"),
        ("a.json", json.dumps(COCO | {"images": COCO["images"][:1]}), "`images` has no id b"),
        (
            "a.json",
            json.dumps(COCO | {"annotations": [{"image_id": 7, "bbox": 1}]}),
            r"annotations\[0\] is missing required columns.*`caption`",
        ),
    ],
    ids=lambda value: str(value)[-24:].encode("ascii", "ignore").decode().replace("\0", ""),
)
def test_invalid_file_raises_error_with_location_and_cause(tmp_path, name, text, message):
    with pytest.raises(DualcapError, match=message):
        write_and_read_file(tmp_path, name, text)


def write_and_read_directory(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    return read_captions(directory, ColumnParams())


def test_sidecar_files_are_read_as_captions(tmp_path):
    files = {
        "a.txt": "\ufeffOne\r\n\r\nTwo\n",
        "in/b.png.TXT": "Three",
        "README.txt": "No",
        "._a.txt": "No",
    }
    assert list_pairs(write_and_read_directory(tmp_path, files)) == [
        ["a", "One"],
        ["a", "Two"],
        ["in/b.png", "Three"],
    ]
    with pytest.raises(DualcapError, match=r"c\.txt has a caption with no words"):
        write_and_read_directory(tmp_path, {"c.txt": "\n"})


def test_hugging_face_directories_define_splits(tmp_path):
    table = write_and_read_directory(
        tmp_path, {"validation/metadata.csv": CSV, "train/metadata.jsonl": JSON_LINES}
    )
    assert table.groupby("split")["file"].first().to_dict() == {
        "train": "train/007.jpg",
        "val": "validation/007.jpg",
    }


def test_published_coco_files_are_read(real_data):
    table = read_captions(real_data / "coco/captions_val2017.json", ColumnParams())
    assert (len(table), table["image_id"].nunique()) == (25_014, 5_000)
    assert not table["caption"].str.contains("\n").any()
    first = read_captions(real_data / "coco/dataset_coco_excerpt.json", ColumnParams()).iloc[0]
    assert first.tolist()[:3] == ["391895", "val2014/COCO_val2014_000000391895.jpg", "test"]


@pytest.mark.parametrize("separator", [", ", " ", ","])
def test_quotes_inside_a_list_cell_are_preserved(tmp_path, separator):
    text = f"""image\tcaptions\na.jpg\t['a "x" "y" sign'{separator}"a dog's 'b' 'c'"]"""
    assert write_and_read_file(tmp_path, "a.tsv", text)["caption"].tolist() == [
        'a "x" "y" sign',
        "a dog's 'b' 'c'",
    ]
