use gpu_core::Result;
use gpu_io::{Array, TextOptions, read_csv};

use crate::{assert_refused, read, saved_otherwise};

fn table(options: TextOptions, text: &str) -> Result<Array> {
    read(|path| options.read_csv(path), text)
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let want = Array::from_slice(&[3, 3], &[1.5, -2.0, 300.0, 0.0, 0.25, 7.0, 8.0, 9.0, 1e-7]).unwrap();
    for text in saved_otherwise("x,y,z", "1.5,-2,3e2\n0,0.25,7\n8,9,1e-7\n") {
        if text.starts_with(b"1.5,,") {
            assert_refused(read(read_csv, &text), "line 1: column 2 is empty");
            continue;
        }
        assert_eq!(
            read(read_csv, &text).map_err(|error| error.to_string()),
            Ok(want.clone()),
            "{}",
            text.escape_ascii()
        );
    }
}

#[test]
fn types_shapes_and_missing_values_are_those_of_pandas() {
    let integers = |shape: &[usize], values: &[i64]| Array::from_slice(shape, values).unwrap();
    let reals = |shape: &[usize], values: &[f64]| Array::from_slice(shape, values).unwrap();
    for (text, want) in [
        ("0\n9007199254740993\n", integers(&[2], &[0, 9007199254740993])),
        ("mask\nTrue\nFALSE\n", integers(&[2], &[1, 0])),
        ("0,1\n1,0\n", integers(&[2, 2], &[0, 1, 1, 0])),
        (",0\n0,5\n1,6\n", integers(&[2], &[5, 6])),
        (",a,b\nann,1,2\nbob,3,4\n", integers(&[2, 2], &[1, 2, 3, 4])),
        (" a b\n0 1 2\n1 3 4\n2 5 6\n", integers(&[3, 2], &[1, 2, 3, 4, 5, 6])),
        ("a,b\nkg,m\n1,2\n3,4\n5,6\n", integers(&[3, 2], &[1, 2, 3, 4, 5, 6])),
        ("0,1,2\n0.5,1.0,2.0\n", reals(&[1, 3], &[0.5, 1.0, 2.0])),
        (",1\nNA,inf\n2,\n", reals(&[3, 2], &[f64::NAN, 1.0, f64::NAN, f64::INFINITY, 2.0, f64::NAN])),
        ("0,1\n5.5,6\n7.0,8\n", reals(&[2, 2], &[5.5, 6.0, 7.0, 8.0])),
        ("a\tb\n1.5\t2\n\t\n", reals(&[1, 2], &[1.5, 2.0])),
        ("a\n1.5\n\"\"\n", reals(&[2], &[1.5, f64::NAN])),
        ("a\n\"\"\n1.5\n", reals(&[2], &[f64::NAN, 1.5])),
    ] {
        assert_eq!(read(read_csv, text).map_err(|error| error.to_string()), Ok(want), "{text:?}");
    }
}

#[test]
fn the_caller_settles_what_the_first_row_is() {
    let (plain, text) = (TextOptions::new, "0,1,2\n5,6,7\n");
    assert_refused(table(plain(), text), "line 1: it counts from 0");
    for (options, rows) in
        [(plain().header(true), 1), (plain().header(false), 2), (plain().nodes(1), 1), (plain().nodes(2), 2)]
    {
        assert_eq!(table(options, text).unwrap().shape(), [rows, 3]);
    }
    assert_refused(table(plain().nodes(3), text), "2 rows for 3 nodes");
    assert_eq!(table(plain().nodes(2), "node_id,label\n1,7\n2,8\n").unwrap().to_vec::<i64>().unwrap(), [7, 8]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, cause) in [
        ("1,2\n3,4\n5\n6,7\n", "line 3: it has 1 cells, and other rows have 2"),
        ("1,2\n3,about 4\n5,6\n", "line 2: column 2: \"about 4\" is not a number"),
        ("1,x\n3,4\n5,6\n", "line 1: column 2: \"x\" is not a number"),
        ("1,2\n3,4\nTotal,6\n", "line 3: column 1: \"Total\""),
        ("1,2\n#DIV/0!,4\n5,6\n", "line 2: column 1: \"#DIV/0!\""),
        ("id,2019\n1,2\n3,4\n", "line 1: it has numbers beside \"id\""),
        ("1,2\n,\n3,4\n", "line 2: its cells are all empty"),
        ("a,b\n,\n3,4\n", "line 2: its cells are all empty"),
        ("1;2,500\n3;4\n", "line 1: the comma in \"2,500\" could mark decimals or thousands"),
        ("1.234;2,5\n3;4\n", "line 1: \"2,5\" has a comma, but other numbers have a point"),
        ("height\n1,5\n2,25\n", "line 1: \"height\" heads one column"),
        ("a b\n7 1 2\n4 3 4\n9 5 6\n", "line 1: it has 2 names for 3 columns"),
        ("1 2 3\n4,5,6\n7,8,9\n", "line 1: its numbers are not separated like"),
        ("1;2\n#NV;3\n4;5\n", "line 2: \"#NV;3\" could be a comment or a row"),
        ("a\tb\n1.0\t2.0\n\t\n3.0\t4.0\n", "line 3: its cells are all empty"),
        ("a\tb\n\t\n3.0\t4.0\n", "line 2: its cells are all empty"),
        ("1.5\t\t2.5\n3.5\t\t4.5\n", "line 1: column 2 is empty"),
        ("0,1\n5.5,6\n7.5,8\n", "line 1: it counts from 0"),
        ("1,2\n####,3\n4,5\n", "line 2: \"####,3\" could be a comment or a row"),
        ("# nothing\n", "no row of numbers"),
    ] {
        assert_refused(read(read_csv, text), cause);
    }
}

#[test]
fn labelled_rows_go_to_their_nodes() {
    let options = |names: &[&str]| {
        let names: Vec<_> = names.iter().map(|&name| name.into()).collect();
        TextOptions::new().node_rows(Some(&names[..]).filter(|names| !names.is_empty()))
    };
    for (names, text) in [
        (&["ann", "bob"][..], ",f,g\nbob,7,8\nann,5,6\n"),
        (&["p10", "p2"], "id,f,g\np2,7,8\np10,5,6\n"),
        (&["100", "200"], "id,f,g\n100,5,6\n200,7,8\n"),
        (&["ann", "bob"], ",f,g\n0,5,6\n1,7,8\n"),
        (&[], ",f,g\n1,7,8\n0,5,6\n"),
        (&[], "node,f,g\n2,7,8\n1,5,6\n"),
        (&[], ",f,g\nbob,5,6\nann,7,8\n"),
    ] {
        assert_eq!(
            table(options(names), text).unwrap(),
            Array::from_slice(&[2, 2], &[5i64, 6, 7, 8]).unwrap(),
            "{text:?}"
        );
    }
    assert_refused(table(options(&["ann", "bob"]), ",f\nbob,1\ncy,2\n"), "line 3: its label \"cy\" is none");
    assert_refused(table(options(&[]), ",f\n0,1\n5,2\n"), "line 3: its label \"5\" is none");
    assert_refused(table(options(&[]), ",f\n0,1\n0,2\n"), "line 3: an earlier row has the label");
}
