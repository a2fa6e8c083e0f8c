// Max-pools four numbers on a poolserve server. docs/other-languages.md generates the stubs.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"

	pb "example/poolserve/v1"
)

func main() {
	address := flag.String("server", "localhost:8001", "HOST:PORT")
	flag.Parse()

	connection, err := grpc.Dial(*address, grpc.WithInsecure())
	check(err)
	defer connection.Close()

	var x bytes.Buffer
	check(binary.Write(&x, binary.LittleEndian, []float32{1, 5, 3, 2}))
	request := &pb.RunRequest{
		Inputs: []*pb.Tensor{{
			Name:   "x",
			Dtype:  pb.DType_FLOAT32,
			Shape:  []int64{4},
			Source: &pb.Tensor_Data{Data: x.Bytes()},
		}},
		Pipelines: []*pb.Pipeline{{
			Name: "y",
			Steps: []*pb.Step{{
				Fn:       pb.Fn_MAX,
				Geometry: &pb.Step_Pool{Pool: &pb.Pool{Kernel: []int64{2}}},
			}},
		}},
	}

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	reply, err := pb.NewPoolServiceClient(connection).Run(ctx, request)
	check(err)

	output := reply.Outputs[0]
	y := make([]float32, output.Shape[0])
	check(binary.Read(bytes.NewReader(output.GetData()), binary.LittleEndian, y))
	fmt.Println(y)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
