//! Graphs between files and a device.

use std::fs;

use gpu_cpu::Cpu;
use gpu_io::{Array, EdgeList, SparseMatrix, read_edges, read_mtx, read_tu, write_edges};
use gpu_ops::prelude::*;

use crate::read;

#[test]
fn a_matrix_keeps_its_files_order_on_a_device() -> Result<()> {
    let device = Device::<Cpu>::open(0)?;
    for (body, values) in [("2 2 3\n1 3 2\n1 1 1", [3.0, 2.0, 1.0]), ("1 1 1\n1 3 2\n2 2 3", [1.0, 2.0, 3.0])] {
        let file = read(read_mtx, format!("%%MatrixMarket matrix coordinate real general\n2 3 3\n{body}"))?;
        let matrix: Csr<_, f32> = file.to_csr(&device)?;
        assert_eq!(matrix.spmv(&Tensor::new(&device, &[1.0, 10.0, 100.0])?)?.to_vec()?, [201.0, 30.0]);
        assert_eq!(matrix.values().unwrap().to_vec()?, values);
        let back = SparseMatrix::from_csr(&matrix)?;
        assert_eq!((&back, back.file_positions()?), (&file, file.file_positions()?));
    }
    Ok(())
}

#[test]
fn edges_go_to_a_device_and_back_to_a_file_in_their_order() -> Result<()> {
    let (device, folder) = (Device::<Cpu>::open(0)?, tempfile::tempdir().unwrap());
    let edges = read(read_edges, "source,target,weight\n0,2,0.5\n2,1,2\n0,2,4\n")?;
    let graph: Csr<_, f64> = edges.to_csr(&device)?;
    assert_eq!(graph.spmv(&Tensor::new(&device, &[1.0, 10.0, 100.0])?)?.to_vec()?, [0.0, 200.0, 4.5]);
    for name in ["g.csv", "g.TSV", "g.edges", "g.csv.gz"] {
        write_edges(folder.path().join(name), &EdgeList::from_csr(&graph)?)?;
        assert_eq!(read_edges(folder.path().join(name))?, edges);
    }
    let matrix = edges.clone().into_matrix()?;
    assert_eq!(matrix.to_dense(gpu_ops::DType::F32)?.to_vec::<f32>()?, [0.0, 0.0, 0.0, 0.0, 0.0, 2.0, 4.5, 0.0, 0.0]);
    assert_eq!(matrix.to_edges()?, edges);
    Ok(())
}

#[test]
fn edges_come_from_either_shape_and_gain_the_reverses_that_they_lack() -> Result<()> {
    let edges = EdgeList::from_array(&Array::from_slice(&[4, 2], &[0.0, 1.0, 1.0, 0.0, 2.0, 2.0, 3.0, 1.0f32])?)?;
    assert_eq!(edges, EdgeList::from_array(&Array::from_slice(&[2, 4], &[0, 1, 2, 3, 1, 0, 2, 1])?)?);
    assert!(EdgeList::from_array(&Array::from_slice(&[2, 2], &[0, 1, 2, 3])?).is_err());
    let both = edges.undirected()?.with_nodes(9)?;
    assert_eq!((both.sources(), both.targets(), both.nodes()), (&[0, 1, 2, 3, 1][..], &[1, 0, 2, 1, 3][..], 9));
    Ok(())
}

#[test]
fn a_tu_folder_is_one_graph_counted_from_zero() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let write = |part: &str, text: &str| fs::write(folder.path().join(format!("My_Set_{part}.txt")), text).unwrap();
    write("A", "1, 2\n2, 1\n4, 3\n");
    write("graph_indicator", "1\n1\n2\n2\n2\n");
    write("graph_labels", "1\n-1\n");
    write("edge_attributes", "0, 1, 2\n0.5, 1.5, 2.5\n1.5, 2.5, 3.5\n");
    let data = read_tu(&folder)?;
    assert_eq!((data.edges.sources(), data.edges.targets()), (&[0, 1, 3][..], &[1, 0, 2][..]));
    assert_eq!((data.edges.nodes(), data.graphs, data.node_graphs.to_vec::<i64>()?), (5, 2, vec![0, 0, 1, 1, 1]));
    assert_eq!(data.graph_labels.unwrap().to_vec::<i64>()?, [1, -1]);
    assert_eq!(data.graph_classes.unwrap().to_vec::<i64>()?, [1, 0]);
    assert_eq!((data.edge_attributes.unwrap().shape(), data.node_labels), (&[3, 3][..], None));

    for (part, text, cause) in [
        ("graph_labels", "1\n", "graph_labels.txt: it has 1 rows for 2 graphs"),
        ("A", "2, 3\n", "A.txt: the edge 2, 3 joins two graphs"),
        ("A", "0, 1\n", "A.txt: the edge 0, 1 has a node that is not from 1 to 5"),
        ("graph_indicator", "0\n", "indicator.txt: node 1 is in graph 0"),
    ] {
        write(part, text);
        let message = read_tu(&folder).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
