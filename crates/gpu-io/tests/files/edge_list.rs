use gpu_core::Result;
use gpu_io::{EdgeList, TextOptions, read_edges};

use crate::{assert_refused, gzip, read, saved_otherwise};

fn edges(options: &TextOptions, text: impl AsRef<[u8]>) -> Result<EdgeList> {
    read(|path| options.read_edges(path), text)
}

#[track_caller]
fn assert_edges(options: &TextOptions, text: impl AsRef<[u8]>, ends: &[[u32; 2]], weights: Option<&[f64]>) {
    let shown = text.as_ref().escape_ascii().to_string();
    let list = edges(options, text).unwrap_or_else(|error| panic!("{shown}: {error}"));
    let found: Vec<_> = list.sources().iter().zip(list.targets()).map(|(&source, &target)| [source, target]).collect();
    let found_weights = list.weights().map(|weights| weights.to_vec::<f64>().unwrap());
    assert_eq!((&found[..], found_weights.as_deref()), (ends, weights), "{shown}");
}

const ENDS: [[u32; 2]; 4] = [[2, 0], [0, 1], [0, 1], [10, 10]];
const WEIGHTS: Option<&[f64]> = Some(&[0.5, 2.0, -1.25, 1.0]);

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    for text in saved_otherwise("source,target", "2,0\n0,1\n0,1\n10,10\n") {
        assert_edges(&TextOptions::new(), text, &ENDS, None);
    }
    for text in saved_otherwise("from,to,weight", "2,0,0.5\n0,1,2\n0,1,-1.25\n10,10,1\n") {
        match edges(&TextOptions::new(), &text) {
            Ok(_) => assert_edges(&TextOptions::new(), text, &ENDS, WEIGHTS),
            refused => {
                assert!(!text.to_ascii_lowercase().windows(6).any(|word| word == b"weight"), "{refused:?}");
                assert_refused(refused, "could be a weight, a time");
            }
        }
    }
}

#[test]
fn what_other_programs_write_is_read() {
    let plain = TextOptions::new();
    for text in [
        "# Nodes: 4 Edges: 4\n# FromNodeId\tToNodeId\n2\t0\n0\t1\n0 1\n10\t10\n",
        "2.0e+00 0.0e+00\n0.0e+00 1.0e+00\n0.0e+00 1.0e+00\n1.0e+01 1.0e+01\n",
        "2 0 {}\n0 1 {'colour': 'red, \"weight\": 3'}\n0 1 {}\n10 10 {}\n",
        "2 0 {'a': 1, 'b': 2}\n0 1 {'a': 1, 'b': 2}\n0 1 {'a': 1, 'b': 2}\n10 10 {'a': 1, 'b': 2}\n",
        "target source\n0,2\n1,0\n1,0\n10,10\n",
        "Target,Source\n0,2\n1,0\n1,0\n10,10\n",
        ",0,1\n7,2,0\n8,0,1\n3,0,1\n4,10,10\n",
        "\"a\" \"b\"\n\"1\" 2 0\n\"2\" 0 1\n\"3\" 0 1\n\"4\" 10 10\n",
        "First Node\tSecond Node\n2\t0\n0\t1\n0\t1\n10\t10\n",
    ] {
        assert_edges(&plain, text, &ENDS, None);
    }
    for text in [
        "2 0 {'weight': 0.5}\n0 1 {'x': [1, 2], 'weight': 2}\n0 1 {'weight': np.float64(-1.25)}\n10 10 {}\n",
        "2,0,{'weight': 0.5, 'x': 1}\n0,1,{'weight': 2}\n0,1,{'weight': -1.25}\n10,10,{}\n",
        " a b weight c\n0 2 0 0.5 \"x, y\"\n1 0 1 2 \"x, y\"\n2 0 1 -1.25 \"x, y\"\n3 10 10 1 \"x, y\"\n",
        "# src dst weight\n2 0 0.5\n0 1\t2\n0 1 -1.25\n10 10 1\n",
        "Label,Weight,Source,Target\n\"a,\nb\",0.5,2,0\n,2,0,1\nc,\u{2212}1.25,0,1\nd,1,10,10\n",
    ] {
        assert_edges(&plain, text, &ENDS, WEIGHTS);
    }
}

#[test]
fn a_third_column_is_a_weight_only_if_someone_says_so() {
    let (plain, text) = (TextOptions::new(), "a,b,time,Stars\n0,1,1700000000,4\n");
    assert_refused(edges(&plain, text), "line 2: column 3, \"time\", could be a weight");
    assert_edges(&plain.clone().unweighted(), text, &[[0, 1]], None);
    assert_edges(&plain.clone().weight_column(4), text, &[[0, 1]], Some(&[4.0]));
    assert_edges(&plain.clone().weight_named("stars"), text, &[[0, 1]], Some(&[4.0]));
    assert_refused(edges(&plain.clone().weight_named("cost"), text), "no header names a column \"cost\"");
    assert_refused(edges(&plain.clone().weight_column(5), text), "no column 5");
    assert_refused(edges(&plain.weight_column(2), "0 1\n"), "expected two nodes");
}

#[test]
fn ids_are_renumbered_in_sorted_order() {
    let options = TextOptions::new().renumber();
    for (text, names) in [
        ("c a\na b\n", ["a", "b", "c"]),
        ("source,target\n\"c, 1\",a b\na b,b\n", ["a b", "b", "c, 1"]),
        ("New York\tBoston\nBoston\tLa Paz\n", ["Boston", "La Paz", "New York"]),
        ("one,other\n99999999999999999999,9\n9,10\n", ["9", "10", "99999999999999999999"]),
        ("x 7\n7 8\n", ["7", "8", "x"]),
    ] {
        let options = if text.starts_with('x') { options.clone().header(false) } else { options.clone() };
        assert_edges(&options, text, &[[2, 0], [0, 1]], None);
        assert_eq!(edges(&options, text).unwrap().names().unwrap(), names);
    }
    assert_refused(edges(&options, "u v\nv w\n"), "line 1: \"v\" is a node further on");
    let unclear = "user,friend\nb,a\n";
    assert_refused(edges(&options, unclear), "line 1: its ids are in no other edge");
    assert_edges(&options.clone().header(true), unclear, &[[1, 0]], None);
    assert_edges(&options.header(false), unclear, &[[3, 2], [1, 0]], None);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, cause) in [
        ("0 1\n1 2\n2 3\n4\n", "line 4: it has 1 cells, and other rows have 2"),
        ("0 1\r\n1 2\r\n2 3\r\n\r\n4 5 6\r\n", "line 5: it has 3 cells"),
        ("5\n0 1\n1 2\n", "line 1: it has 1 cells"),
        ("0,1\n1,-2\n", "line 2: the node \"-2\" is not a whole number"),
        ("0,1\n1,2.5\n", "line 2: the node \"2.5\""),
        ("0,1\n,2\n", "line 2: a node is missing"),
        ("0,1\n#N/A,2\n", "line 2: the node \"#N/A\""),
        ("oops,1\n0,1\n1,2\n", "line 1: it has numbers beside \"oops\""),
        ("ann bob\n", "need renumbering"),
        ("0 4294967296\n", "need renumbering"),
        ("0 4000000000\n", "past the limit of 67108864 nodes"),
        ("a,b,weight\n0,1,2\n0,1,\n", "line 3: the weight is missing"),
        ("0,1\n\"1,2\n2,3\n", "line 2: a quote is not closed"),
        ("source,target\n", "it lists no edge"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1\n", "Matrix Market"),
    ] {
        assert_refused(read(read_edges, text), cause);
    }
    let packed = gzip("0 1\n".repeat(100).as_bytes());
    assert_refused(read(read_edges, &packed[..packed.len() - 3]), "cut short");
}

#[test]
fn lines_are_whole_and_counted_across_blocks() {
    let mut rng = fastrand::Rng::with_seed(5);
    let ends: Vec<_> = (0..30_000).map(|_| [rng.u32(..1000), rng.u32(..1000)]).collect();
    let line =
        |[source, target]: &[u32; 2]| format!("{source} {target}{}", rng.choice(["\n", "\r\n", "\r", " \n"]).unwrap());
    let text = format!("#{}\n{}", "x".repeat(200_000), ends.iter().map(line).collect::<String>());
    assert_edges(&TextOptions::new(), &text, &ends, None);
    assert_refused(read(read_edges, text + "1 x"), "line 30002:");
}

#[test]
fn the_ends_are_the_columns_that_surely_are() {
    let (plain, weight) = (TextOptions::new, Some(&[0.5][..]));
    for header in ["id,a,b,weight", "edge_id,head,tail,weight", "time,a,b,weight", "n,u,v,weight"] {
        let text = format!("{header}\n7,1,2,0.5\n");
        assert_refused(edges(&plain(), &text), "line 2: the header does not say which two");
        assert_refused(edges(&plain().unweighted(), &text), "--ends 2,3");
        assert_edges(&plain().end_columns(2, 3), &text, &[[1, 2]], weight);
        assert_refused(edges(&plain().end_columns(2, 4), &text), "not two that could have the nodes");
    }
    for text in
        ["start,end,source,target,weight\n7,8,1,2,0.5\n", "u,v,key,weight\n1,2,0,0.5\n", "end,start,w\n2,1,0.5\n"]
    {
        assert_edges(&plain(), text, &[[1, 2]], weight);
    }
    for text in ["i,source,target\n0,1,2\n", "#,source,target\n0,1,2\n"] {
        assert_edges(&plain().unweighted(), text, &[[1, 2]], None);
    }
}

#[test]
fn no_edge_is_lost_or_made_up() {
    let weighted = TextOptions::new().weight_column(3);
    assert_edges(&weighted, "0,1,2\n1,2,0.5\n2,0,1.0\n", &[[1, 2], [2, 0]], Some(&[0.5, 1.0]));
    assert_edges(&weighted, "0 1 2\n1 2 0.5\n", &[[0, 1], [1, 2]], Some(&[2.0, 0.5]));
    for (text, cause) in [
        ("0,1,2\n1,2,0.5\n", "line 1: it counts from 0"),
        ("0,1,3\n2,0,4\n2,1,4\n1,2,1,5\n", "line 4: it has 4 cells"),
        ("a,b,w\n1,2,1,5\n2,0,2,5\n", "line 1: it has 3 names for 4 columns"),
    ] {
        assert_refused(edges(&weighted, text), cause);
    }
    assert_refused(read(read_edges, "0 1\n1,2\n2,3\n"), "line 1: its numbers are not separated like");
    let named = TextOptions::new().renumber();
    assert_refused(edges(&named, "source,target\nann,bob\n#rust,ann\n"), "line 3: \"#rust,ann\" could be a comment");
    assert_refused(edges(&named, "source,target\n#rust,ann\nann,bob\n"), "line 2: \"#rust,ann\" could be a comment");
    assert_edges(&TextOptions::new(), "#from to\n0 1\n#1 2\n#second part\n2 0\n", &[[0, 1], [2, 0]], None);
}
